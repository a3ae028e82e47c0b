"""What `serve` tells Prometheus of the gateway, and what its download says of a backlog."""

import io
import zipfile

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from lowtide.client import Steps, StepsSample
from lowtide.events import topics
from tests.monitoring.progress import store_progress
from tests.monitoring.services import eventually
from tests.web.phones import BEARER, SECRETS, ios, serving
from tests.web.staff import signed_in


def counts(client, name):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (each for family in families for each in family.samples if each.name == name)
    return {next(iter(each.labels.values())): each.value for each in samples}


def test_the_gateways_refusals_and_rejections_count_up_from_zero(live):
    study = live(partitions=1)
    names = ("lowtide_gateway_refusals_total", "lowtide_gateway_rejections_total")
    with serving(study.environment | SECRETS, study.folder / "serve.log") as client:
        refusals, rejections = (counts(client, name) for name in names)
        assert set(refusals.values()) == set(rejections.values()) == {0}
        assert {"not_json", *("401", "403", "413", "422", "503")} <= {*refusals, *rejections}
        client.post("/v1/events", content=b"{\n" * 150, headers=BEARER)
        client.post("/v1/events", content=b"{\n" * 50_001, headers=BEARER)
        client.post("/v1/events", content=b"{}")
        with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):  # Closed, or reset.
            client.post("/index.php/1/old-key/screen/insert", **ios("phone", []))
        client.get("/no-such-page")
        assert counts(client, names[0]) == refusals | {"not_json": 150}
        assert counts(client, names[1]) == rejections | {"401": 1, "403": 1, "413": 1, "422": 1}


def test_a_download_that_is_behind_says_so(live):
    study = live(partitions=1)
    with serving(study.environment | SECRETS, study.folder / "serve.log") as client:
        admin = signed_in(study.store, str(client.base_url), "ada", "administrator")

        def download():
            return zipfile.ZipFile(io.BytesIO(admin.post("/export").content))

        assert "warnings.txt" not in download().namelist()
        study.send([Steps("a", [StepsSample(study.store.now_ms(), 1)])])
        assert b"1 record " in download().read("warnings.txt")


def test_the_console_shows_a_problem_that_is_no_stall_as_just_that(live):
    study = live(partitions=1)
    store_progress(study, topics.PHONE, archive_problem="A file is lost.")
    with serving(study.environment | SECRETS, study.folder / "serve.log") as client:
        reviewer = signed_in(study.store, str(client.base_url), "ray", "reviewer")
        eventually(lambda: "A file is lost." in reviewer.words("/system"))
        shown = reviewer.words("/") + reviewer.words("/system")
        assert "has found a problem" in shown
        assert "not being read" not in shown and "No problem is known" not in shown
