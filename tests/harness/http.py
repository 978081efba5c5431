import json
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, body=None, *, tls=None, timeout=60):
    """GETs, or POSTs a body (bytes as they are, else as JSON). Returns status and text; 0 if nothing answers."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    opener = _DIRECT
    if tls:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    try:
        with opener.open(request, timeout=timeout) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError as error:
        return 0, str(error)


def scrape(url, *, tls=None):
    """The samples that a metrics endpoint serves."""
    status, text = fetch(url, tls=tls)
    assert status == 200, f"{url}: {status} {text}"
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]
