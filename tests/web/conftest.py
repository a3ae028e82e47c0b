from types import SimpleNamespace

import pytest

from tests.studies import live_studies
from tests.web.phones import SECRETS, serving
from tests.web.staff import signed_in


@pytest.fixture(scope="module")
def console(new_connections, servers, tmp_path_factory):
    """A study with a worker and a server. A module's tests share it, so each has its own people."""
    with live_studies(new_connections, servers, tmp_path_factory) as make:
        study = make()
        study.start("worker")

        def send(events):
            study.send(events)
            study.tracker.settle()

        with serving(study.environment | SECRETS, study.folder / "serve.log") as client:
            address = str(client.base_url)
            yield SimpleNamespace(
                study=study,
                store=study.store,
                send=send,
                address=address,
                admin=signed_in(study.store, address, "ada", "administrator"),
                reviewer=signed_in(study.store, address, "ray", "reviewer"),
            )
