"""Tests the declarations in docker-compose.yml and the Dockerfile."""

import re
from urllib.parse import urlsplit

import pytest

from app.settings import Settings
from tests.deploy.build_files import (
    needs_compose,
    read_compose_config,
    read_image_variables,
    read_instructions,
)

pytestmark = needs_compose


@pytest.fixture(scope="module")
def services():
    return read_compose_config("--profile", "gpu")["services"]


def list_published_ports(services):
    return [
        (name, port["host_ip"], port["published"], port["target"])
        for name, service in services.items()
        for port in service.get("ports", [])
    ]


def list_built_services(services):
    return [service for service in services.values() if "build" in service]


def test_only_the_gateway_is_published_and_on_loopback(services):
    assert list_published_ports(services) == [("gateway", "127.0.0.1", "8000", 8000)]
    custom_port_services = read_compose_config(REID_PORT="9000")["services"]
    assert list_published_ports(custom_port_services) == [("gateway", "127.0.0.1", "9000", 8000)]
    assert all(service.get("network_mode") != "host" for service in services.values())


def test_there_are_no_secrets_and_passwordless_services_have_no_network(services):
    for service in services.values():
        image_variables = (
            read_image_variables(service["build"]["target"]) if "build" in service else {}
        )
        variables = image_variables | service.get("environment", {})
        assert not re.search("pass|secret|token|key", " ".join(variables), re.IGNORECASE)
        assert not any(urlsplit(value).password for value in variables.values())
        assert {mount["type"] for mount in service["volumes"]} == {"volume"}
    assert services["postgres"]["network_mode"] == services["redis"]["network_mode"] == "none"


def test_a_gpu_is_reserved_only_in_the_gpu_profile(services):
    default_services = read_compose_config()["services"]
    assert set(services) - set(default_services) == {"gpu-worker"}
    assert {service["build"]["target"] for service in list_built_services(default_services)} == {
        "cpu"
    }
    assert not any("deploy" in service for service in default_services.values())
    assert services["gpu-worker"]["build"]["target"] == "cuda"
    [device] = services["gpu-worker"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]


def test_built_services_are_not_root_and_have_a_stop_grace_period(services):
    for service in list_built_services(services):
        assert int(read_instructions(service["build"]["target"], "USER")[-1].split(":")[0]) > 0
        assert "user" not in service
        assert service["init"]
        assert int(service["stop_grace_period"].removesuffix("s")) > 20


def test_every_variable_is_a_setting(services):
    settings = {f"REID_{name.upper()}" for name in Settings.model_fields}
    for service in list_built_services(services):
        variables = read_image_variables(service["build"]["target"]) | service["environment"]
        assert {name for name in variables if name.startswith("REID_")} <= settings
