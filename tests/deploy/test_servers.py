import redis
from kafka import KafkaAdminClient


def test_the_chosen_back_end_answers(servers):
    with redis.from_url(servers.redis) as client:
        assert client.ping()
    with KafkaAdminClient(bootstrap_servers=servers.kafka) as admin:
        local = admin.describe_cluster()["cluster_id"].startswith("mockCluster")
    assert local or servers.broker is None
