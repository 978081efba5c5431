"""One HTTP connection. It uses aiohttp's parser without its session, which costs as much a call as a fast extender."""

import asyncio
import os
import ssl

from aiohttp import ClientError
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError
from yarl import URL


class CallFailed(Exception):
    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause)
        self.hint = hint  # The likely mistake, if no call has been answered yet.


def request_head(url: URL) -> bytes:
    """With a place for the body's length."""
    head = f"POST {url.raw_path_qs} HTTP/1.1\r\nHost: {url.host_port_subcomponent}\r\n".replace("%", "%%")
    return f"{head}Content-Type: application/json\r\nContent-Length: %d\r\n\r\n".encode()


class Connection:
    def __init__(self, url: URL, tls: ssl.SSLContext | None, server_name: str | None) -> None:
        self._url, self._tls, self._server_name = url, tls, server_name
        self._handler: ResponseHandler | None = None

    async def post(self, head: bytes, body: bytes) -> tuple[int, bytes]:
        """Returns the status and the reply. Raises CallFailed."""
        handler = self._handler
        if handler is None or handler.should_close or not handler.is_connected():
            handler = await self._open()
        try:
            assert handler.transport
            handler.transport.writelines((head % len(body), body))
            message, reply = await handler.read()
            while message.code < 200:
                message, reply = await handler.read()
            return message.code, await reply.read()
        except (ClientError, HttpProcessingError, OSError) as error:
            self.close()
            garbled = isinstance(error, HttpProcessingError)
            # A server that wants TLS, or a client certificate, just hangs up.
            raise CallFailed(
                "the reply is not HTTP" if garbled else "the connection was closed before the whole reply came",
                "does it want a client certificate? see --tls-cert" if self._tls else "does it serve https://?",
            ) from None

    def close(self) -> None:
        if self._handler and self._handler.transport:
            self._handler.transport.abort()
        self._handler = None

    async def _open(self) -> ResponseHandler:
        self.close()
        loop = asyncio.get_running_loop()
        handler = ResponseHandler(loop)
        handler.set_response_params(read_until_eof=True, read_bufsize=1 << 22)
        try:
            await loop.create_connection(
                lambda: handler,
                self._url.raw_host or "",
                self._url.port or 0,
                ssl=self._tls,
                server_hostname=self._server_name,
            )
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not trusted: {error.verify_message}"
            raise CallFailed(cause, "see --ca and --tls-server-name") from None
        except ssl.SSLError as error:
            raise CallFailed(str(error), "does it serve plain http://?") from None
        except OSError as error:
            raise CallFailed(os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)) from None
        if not handler.is_connected():
            raise CallFailed("the connection was closed at once")
        self._handler = handler
        return handler
