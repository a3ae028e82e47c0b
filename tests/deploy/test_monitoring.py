"""The alert rules and the dashboard, against the metrics that Lowtide has."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from lowtide.client.status import Status
from lowtide.monitoring.metrics import WORKER, StudyCollector

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = ROOT / "deploy/grafana/dashboards/lowtide.json"


@pytest.mark.parametrize("path", [RULES, DASHBOARD])
def test_every_metric_in_use_exists(path):
    counts = dict.fromkeys(("participants", "alerts", "dead_letters", "outbox"), 0)
    status = Status(**counts, job_ran_at=None, topics={}, unused_rows={}, problems=[], silent=[])
    suffix = {"gauge": "", "counter": "_total", "histogram": "_bucket"}
    families = [*WORKER.collect(), *StudyCollector(lambda: status).collect()]
    used = set(re.findall(r"lowtide_\w+", path.read_text()))
    assert used and used <= {family.name + suffix[family.type] for family in families}


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_rules_and_the_dashboards_queries(tmp_path):
    panels = json.loads(DASHBOARD.read_text())["panels"]
    rules = [{"record": f"panel{p['id']}", "expr": p["targets"][0]["expr"]} for p in panels]
    queries = tmp_path / "queries.yml"
    queries.write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    for check in (["config", RULES.with_name("prometheus.yml")], ["rules", queries]):
        result = subprocess.run(["promtool", "check", *check], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
