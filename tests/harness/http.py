import json
import ssl
import urllib.error
import urllib.request

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, body=None, *, ca=None):
    """GETs, or POSTs a body (bytes as they are, else as JSON). Returns status and text; 0 if nothing answers."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    opener = _DIRECT
    if ca:
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
    try:
        with opener.open(request, timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError as error:
        return 0, str(error)
