from lowtide.config import Study
from lowtide.config.connectors import ConnectSettings, RedcapSettings
from lowtide.config.sources import OF_OUTSIDE_SERVICES, without_deployment
from lowtide.connectors.registry import configured
from lowtide.local.durable import Settings, opened


def test_a_local_stack_takes_the_services_secrets_and_not_a_deployments_key(tmp_path):
    passed = {
        "LOWTIDE_REDCAP_TOKEN_FILE": str(tmp_path / "token"),
        "LOWTIDE_GOOGLE_CLIENT_SECRET": "client",
        "LOWTIDE_AWARE_DATABASE_PASSWORD": "password",
    }
    environment = passed | {"LOWTIDE_TOKEN_KEY": "k" * 32}
    assert without_deployment(environment, OF_OUTSIDE_SERVICES) == passed
    assert without_deployment(environment) == {}


def test_a_data_folder_keeps_its_token_key(tmp_path):
    with opened(tmp_path) as folder:
        folder.write(settings := Settings(prefix="p", timezone="UTC", study_timezone="UTC"))
        assert folder.read().token_key == settings.token_key


def test_a_redcap_field_map_without_an_address_is_not_polled():
    for url, polled in ((None, []), ("https://redcap.invalid/api/", ["redcap"])):
        assert configured(Study(connect=ConnectSettings(redcap=RedcapSettings(url=url)))) == polled
