"""Whatever a device map gives to someone names its device, so that it can be taken back."""

import pytest

from lowtide.importers import ImportOptions, open_sources
from lowtide.importers.devices import load_devices
from tests.samples import at

NIGHT = "+09:00,2026-03-02 14:00:00+0000,2026-03-02 21:00:00+0000,2026-03-02 21:10:00+0000"
TABLES = {
    "zones": "timestamp,timezone\n{},1772457300000,Asia/Tokyo",
    "battery": "timestamp,battery_status,battery_level\n{},1772457300000,2,50",
    "minutes": "local_date_time,steps\n{},2026-03-02 10:01:00,3",
    "totals": "ActivityDay,StepTotal\n{},3/2/2026,3000",
    "sleep logs": "date,value,logId\n{},3/2/2026 1:00:00 AM,1,77",
    "stages": "sleep_id,sleep_stage_type,start_utc_offset,sleep_stage_start,sleep_stage_end,"
    f"sleep_stage_last_updated\n{{}},77,LIGHT,{NIGHT}",
    "sleeps": "sleep_id,minutes_asleep,start_utc_offset,sleep_start,sleep_end,sleep_last_updated\n"
    f"{{}},77,400,{NIGHT}",
    "daily features": "date,hrv\n{},2026-03-02,41.5",
}


@pytest.mark.parametrize("table", TABLES)
def test_every_event_of_a_mapped_device_names_it(table, tmp_path):
    (tmp_path / "map.csv").write_text("device_id,participant\nwatch-1,ana\n")
    (tmp_path / "rows.csv").write_text(f"device_id,{TABLES[table].format('Watch-1')}\n")
    devices = load_devices(tmp_path / "map.csv")
    options = ImportOptions(now_ms=at("2026-06-01T00:00"), devices=devices)
    (source,) = open_sources([tmp_path / "rows.csv"], options)
    assert {(each.participant, each.sender) for each in source.read()} == {
        ("ana", "device:watch-1")
    }
