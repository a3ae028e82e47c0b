"""The peer: Quix Streams keeping one counter per key. It runs in an environment of its own.

Arguments: the broker, each (topic, partition, offset) to start from as JSON, and how many messages
follow. It prints a line at its first message, and at its last the CPU seconds between them.
Its settings are the defaults, except that it is spared a changelog topic.
"""

import json
import sys
import time
from tempfile import TemporaryDirectory

from confluent_kafka import Consumer, TopicPartition
from quixstreams import Application


def main(broker, starts, total):
    group = f"quix-{time.time_ns()}"
    consumer = Consumer({"bootstrap.servers": broker, "group.id": group})
    offsets = [TopicPartition(*start) for start in starts]
    while any(each.error for each in consumer.commit(offsets=offsets, asynchronous=False)):
        time.sleep(0.5)  # A new topic is not known at once.
    consumer.close()

    seen, started = 0, 0.0
    with TemporaryDirectory() as state:
        app = Application(
            broker,
            consumer_group=group,
            state_dir=state,
            auto_create_topics=False,
            use_changelog_topics=False,
            loglevel="ERROR",
        )

        def count(_, state):
            nonlocal seen, started
            state.set("count", state.get("count", 0) + 1)
            seen += 1
            if seen == 1:
                print("reading", flush=True)
                started = time.process_time()
            if seen == total:
                print(time.process_time() - started, flush=True)
                app.stop()

        for name in sorted({name for name, _, _ in starts}):
            app.dataframe(app.topic(name)).update(count, stateful=True)
        app.run()


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]))
