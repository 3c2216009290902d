"""Connections to the broker, against Redis servers that the tests start on loopback."""

import shutil
import subprocess
import sys

import pytest
import redis
from pydantic import ValidationError

from app.settings import Settings
from benchmarks.faults.servers import REDIS, Redis
from tests.support.api_calls import draw_person_jpeg, sqlite_only, upload_images
from tests.support.deployment import WorkerProcess
from tests.support.jobs import wait_for_success
from tests.support.service import build_environment, run_service

needs_redis_and_openssl = pytest.mark.skipif(
    not (REDIS and shutil.which("openssl")), reason="redis-server and openssl are needed"
)


class TlsRedis(Redis):
    """A TLS Redis server whose self-signed certificate is valid for 127.0.0.1, not localhost."""

    def _spawn_process(self):
        self.certificate = self.directory / "certificate.pem"
        openssl_command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem"
        openssl_command += " -out certificate.pem -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(openssl_command.split(), cwd=self.directory, check=True, capture_output=True)
        options = f"--bind 127.0.0.1 --port 0 --tls-port {self.port} --tls-auth-clients no"
        options += " --tls-cert-file certificate.pem --tls-key-file key.pem"
        command = [REDIS, *options.split(), "--save", ""]
        return subprocess.Popen(command, cwd=self.directory, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def tls_server():
    with TlsRedis() as server:
        yield server


def check_health(**variables):
    command = [sys.executable, "-m", "worker.health"]
    return subprocess.run(command, env=build_environment(variables), capture_output=True, text=True)


@needs_redis_and_openssl
@pytest.mark.parametrize(
    ("url", "expected_error"),
    [
        ("rediss://127.0.0.1:{port}/0", "self-signed certificate"),
        ("rediss://127.0.0.1:{port}/0?ssl_check_hostname=true", "self-signed certificate"),
        ("rediss://localhost:{port}/0?ssl_ca_certs={certificate}", "Hostname mismatch"),
    ],
)
def test_an_untrusted_certificate_is_rejected(tls_server, url, expected_error):
    url = url.format(port=tls_server.port, certificate=tls_server.certificate)
    assert expected_error in check_health(REID_BROKER_URL=url).stderr


@needs_redis_and_openssl
@sqlite_only
def test_jobs_run_over_tls_and_celery_variables_are_ignored(store, tls_server):
    with Redis() as other_server:
        suffixes = ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND")
        for prefix in ("", "CELERY_"):
            store |= {prefix + suffix: other_server.url for suffix in suffixes}
            store |= {f"{prefix}CONFIG_MODULE": "absent", f"{prefix}LOADER": "absent"}
        query = f"ssl_ca_certs={tls_server.certificate}"
        store["REID_BROKER_URL"] = f"rediss://127.0.0.1:{tls_server.port}/0?{query}"
        with redis.Redis("127.0.0.1", other_server.port) as client:
            connection_count = client.info()["total_connections_received"]
            with WorkerProcess(store), run_service(**store) as service:
                upload_images(
                    service.client, draw_person_jpeg(0, 0), draw_person_jpeg(0, 1), identity="ada"
                )
                wait_for_success(service.client, service.client.post("/evaluate"))
                assert check_health(**store).returncode == 0
            assert client.info()["total_connections_received"] == connection_count


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://127.0.0.1/0;rediss://127.0.0.1/1", "one Redis URL"),
        ("rediss://127.0.0.1/0?ssl_cert_reqs=yes", "ssl_cert_reqs must be"),
    ],
)
def test_an_unusable_url_is_rejected(url, message):
    with pytest.raises(ValidationError, match=message):
        Settings(broker_url=url)
