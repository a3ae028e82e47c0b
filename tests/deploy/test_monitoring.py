"""The alert rules and the dashboard, against the metrics that Lowtide has."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from lowtide.monitoring.metrics import GATEWAY, NOTIFIER, REFUSAL_CODES, WORKER, StudyCollector
from lowtide.status.summary import Status

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = ROOT / "deploy/grafana/dashboards/lowtide.json"
needs_promtool = pytest.mark.skipif(
    not shutil.which("promtool"), reason="promtool is not installed"
)


@pytest.mark.parametrize("path", [RULES, DASHBOARD])
def test_every_metric_in_use_exists(path):
    counts = dict.fromkeys(("participants", "alerts", "dead_letters", "outbox"), 0)
    status = Status(**counts, job_ran_at=None, topics={}, unused_rows={}, problems=[], silent=[])
    suffix = {"gauge": "", "counter": "_total", "histogram": "_bucket"}
    collectors = (WORKER, GATEWAY, NOTIFIER, StudyCollector(lambda: status))
    families = [family for collector in collectors for family in collector.collect()]
    used = set(re.findall(r"lowtide_\w+", path.read_text()))
    assert used and used <= {family.name + suffix[family.type] for family in families}


def test_every_documented_refusal_code_starts_at_zero():
    table = (ROOT / "docs/events.md").read_text().partition("| `code` | Cause |")[2]
    codes = re.findall(r"^\| `(\w+)`", table.partition("\n\n")[0], re.M)
    assert codes and set(codes) <= set(REFUSAL_CODES)


@needs_promtool
def test_promtool_accepts_the_rules_and_the_dashboards_queries(tmp_path):
    panels = json.loads(DASHBOARD.read_text())["panels"]
    rules = [{"record": f"panel{p['id']}", "expr": p["targets"][0]["expr"]} for p in panels]
    queries = tmp_path / "queries.yml"
    queries.write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    for check in (["config", RULES.with_name("prometheus.yml")], ["rules", queries]):
        result = subprocess.run(["promtool", "check", *check], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr


NOTIFIER_UP, HEALTHY = 'up{job="lowtide-notify"}', "lowtide_notifier_healthy"
REJECTED = 'lowtide_gateway_rejections_total{status="%d"}'
LAG = 'lowtide_lag_records{topic="phone"}'
APPLIED = 'lowtide_records_total{topic="phone",outcome="applied"}'
# Series with a sample a minute, the minute of the look, and the alerts that fire then.
REVIEWS = [
    ({}, 30, []),
    ({NOTIFIER_UP: "1x30", HEALTHY: "1x30"}, 30, []),
    ({NOTIFIER_UP: "1x5", HEALTHY: "1x5"}, 30, ["NotifierDown"]),
    ({"lowtide_notifier_down": "0x30"}, 30, []),
    ({"lowtide_notifier_down": "1x30"}, 30, ["NotifierDown"]),
    ({"lowtide_poller_down": "1x30"}, 30, ["PollerDown"]),
    ({'lowtide_links{state="failing"}': "1x30 0x60"}, 80, []),
    ({'lowtide_links{state="failing"}': "1x90"}, 80, ["LinksFailing"]),
    ({"lowtide_link_age_seconds": "86000+60x90"}, 80, ["LinksStale"]),
    ({NOTIFIER_UP: "1x30", HEALTHY: "0x30"}, 30, ["NotifierFailing"]),
    ({"lowtide_lag_records": "1x30", "lowtide_stall_seconds": "0+60x30"}, 10, ["Stalled"]),
    ({LAG: "75000x40", APPLIED: "0+300000x40"}, 35, []),  # 15 s of 5,000 records a second.
    ({LAG: "75000+1000x40", APPLIED: "0+600x40"}, 35, ["FallingBehind"]),
    ({"lowtide_problems": "1x30", "lowtide_stopped_partitions": "0x30"}, 10, ["Problem"]),
    ({"lowtide_problems": "1x30", "lowtide_stopped_partitions": "1x30"}, 10, ["WorkStopped"]),
    ({"lowtide_gateway_refusals_total": "0 5000x30"}, 10, ["GatewayRefusals"]),
    ({REJECTED % 503: "0 1x30"}, 10, ["GatewayFailing"]),
    ({REJECTED % 401: "0 1x120"}, 100, []),
    ({REJECTED % 403: "0 1x29 2x29 3x29 4x29"}, 100, ["SendersRejected"]),
]


@needs_promtool
def test_the_rules_fire_when_they_should_and_only_then(tmp_path):
    running = {"lowtide_study_readable": "1x120", "lowtide_owned_partitions": "1x120"}
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": s, "values": v} for s, v in (running | series).items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": f"{minute}m",
                    "exp_samples": [
                        {"labels": f'{{alertname="Lowtide{name}"}}', "value": 1} for name in firing
                    ],
                }
            ],
        }
        for series, minute, firing in REVIEWS
    ]
    cases = tmp_path / "cases.yml"
    cases.write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    result = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
