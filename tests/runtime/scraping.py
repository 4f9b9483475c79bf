"""Read Prometheus metrics into {(name, *labels): value}."""

from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

LABELS = ("run", "level", "code", "state", "le")


def parse(page):
    return {
        (sample.name, *(sample.labels[key] for key in LABELS if key in sample.labels)): sample.value
        for family in text_string_to_metric_families(page.decode())
        for sample in family.samples
    }


def scrape(url):
    with build_opener(ProxyHandler({})).open(url, timeout=10) as response:
        return parse(response.read())
