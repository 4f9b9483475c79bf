"""What can be checked of the deployment without Docker, systemd or Grafana running."""

import configparser
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
import yaml

from dashboards import generate
from dashboards.panels import BOARDS
from mlmc_stream.cli.main import app
from tests.service.running import GRID, PATIENCE, multilevel

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "services" / "optimizer"
UNIT = FOLDER / "mlmc-stream.service"


def read(path):
    return yaml.safe_load(path.read_text())


def flags_of(command, *arguments):
    return typer.main.get_command(app).commands[command].make_context(command, [*arguments]).params


def test_the_dashboards_are_what_the_generator_writes():
    files = {file.stem: file.read_text(encoding="utf-8") for file in generate.FOLDER.iterdir()}
    assert files == {name: generate.render(name) for name in BOARDS}


def test_the_page_on_metrics_names_each_one(service, client):
    client.submit("v", multilevel())
    client.submit("grid", GRID)
    service.solved("grid")
    page = (ROOT / "docs" / "metrics.md").read_text(encoding="utf-8")
    served = set(re.findall(r"# TYPE (mlmc_\w+)", service.http.get("/metrics").text))
    assert served == set(re.findall(r"`(mlmc_\w+)`", page))


def test_the_parts_of_the_compose_file_fit_together():
    services = read(FOLDER / "compose.yaml")["services"]
    mounts = {}
    for service in services.values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        for source, target, *_ in (volume.split(":") for volume in service["volumes"]):
            assert not source.startswith(".") or (FOLDER / source).exists()
            mounts[target] = FOLDER / source
    build, flags = services["optimizer"]["build"], flags_of(*services["optimizer"]["command"])
    assert (FOLDER / build["context"] / build["dockerfile"]).is_file()
    assert str(flags["state"]) in mounts

    (scraped,) = read(mounts["/etc/prometheus/prometheus.yml"])["scrape_configs"]
    assert scraped["static_configs"] == [{"targets": [f"optimizer:{flags['port']}"]}]
    token = scraped["authorization"]["credentials_file"]
    assert services["prometheus"]["secrets"][0]["target"] == f"/etc/prometheus/{token}"

    provisioning = mounts["/etc/grafana/provisioning"]
    (provider,) = read(provisioning / "dashboards" / "mlmc-stream.yml")["providers"]
    assert mounts[provider["options"]["path"]].samefile(generate.FOLDER)
    (source,) = read(provisioning / "datasources" / "mlmc-stream.yml")["datasources"]
    assert services["grafana"]["environment"][source["url"][1:]] == "http://prometheus:9090"


def test_the_unit_serves_where_prometheus_looks():
    unit = configparser.ConfigParser()
    unit.read(UNIT)
    flags = flags_of(*unit["Service"]["ExecStart"].split()[1:-1])
    assert str(flags["state"]) == f"/var/lib/{unit['Service']['StateDirectory']}"
    (scraped,) = read(FOLDER / "prometheus.yml")["scrape_configs"]
    assert scraped["static_configs"] == [{"targets": [f"{flags['host']}:{flags['port']}"]}]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed.")
def test_systemd_accepts_the_unit(tmp_path):
    copy = tmp_path / UNIT.name
    copy.write_text(UNIT.read_text().replace("/opt/mlmc-stream/bin/mlmc-stream", sys.executable))
    command = ["systemd-analyze", "verify", copy]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, UNIT.name in done.stderr) == (0, False), done.stderr
