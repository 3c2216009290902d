"""An HTTP upload whose body a test sends incrementally."""

import http.client

import httpx

from tests.support.api_calls import draw_person_jpeg


class StreamingUpload:
    """An upload that sends its headers immediately, and its body on demand."""

    def __init__(self, client, path="/gallery", *, size=10_000, chunked=False, person=0):
        def build_request(padding):
            files = {"files": ("crop.jpg", draw_person_jpeg(person) + bytes(padding))}
            return client.build_request("POST", path, files=files)

        request = build_request(size - len(build_request(0).read()))
        self._unsent_body, self._chunked = request.read(), chunked
        length_header = {"transfer-encoding": "chunked"} if chunked else {"content-length": size}
        headers = {"content-type": request.headers["content-type"], **length_header}
        self._connection = http.client.HTTPConnection(
            request.url.host, request.url.port, timeout=60
        )
        self._connection.request("POST", request.url.raw_path.decode(), headers=headers)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._connection.close()

    @property
    def socket(self):
        return self._connection.sock

    def send_bytes(self, byte_count):
        data, self._unsent_body = self._unsent_body[:byte_count], self._unsent_body[byte_count:]
        self._connection.send(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)

    def read_response(self):
        response = self._connection.getresponse()
        return httpx.Response(
            response.status, headers=response.getheaders(), content=response.read()
        )

    def complete_request(self):
        self.send_bytes(len(self._unsent_body))
        self.send_bytes(0)
        return self.read_response()
