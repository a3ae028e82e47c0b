"""The peer: Quix Streams keeping one counter per key. It runs in an environment of its own.

Arguments: the broker, each (topic, partition, offset) to start from as JSON, and how many messages
follow. It prints the CPU seconds from its first message to its last.
"""

import json
import sys
import time
from tempfile import TemporaryDirectory

from confluent_kafka import Consumer, TopicPartition
from quixstreams import Application
from quixstreams.models.topics import TopicAdmin, TopicConfig


def main(broker, starts, total):
    group = f"quix-{time.time_ns()}"
    consumer = Consumer({"bootstrap.servers": broker, "group.id": group})
    consumer.commit(offsets=[TopicPartition(*start) for start in starts], asynchronous=False)
    consumer.close()
    names = sorted({name for name, _, _ in starts})
    # The local broker cannot describe a topic's settings.
    config = TopicConfig(
        num_partitions=len(starts) // len(names),
        replication_factor=1,
        extra_config={"retention.ms": "-1", "retention.bytes": "-1"},
    )
    TopicAdmin.inspect_topics = lambda _, topic_names, **__: dict.fromkeys(topic_names, config)

    seen, started = 0, 0.0
    with TemporaryDirectory() as state:
        app = Application(
            broker,
            consumer_group=group,
            state_dir=state,
            auto_create_topics=False,
            use_changelog_topics=False,
            loglevel="ERROR",
            consumer_extra_config={"fetch.wait.max.ms": 20},
        )

        def count(_, state):
            nonlocal seen, started
            state.set("count", state.get("count", 0) + 1)
            seen += 1
            if seen == 1:
                started = time.process_time()
            if seen == total:
                print(time.process_time() - started, flush=True)
                app.stop()

        for name in names:
            app.dataframe(app.topic(name)).update(count, stateful=True)
        app.run()


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]))
