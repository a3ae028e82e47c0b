"""What an operator does to a run, by stage.

Each function prepares its stage and returns the operation itself, so that a fault can set a trap
between the two. An operation that stops the workers starts one again.
"""

from functools import partial

from lowtide.admin.backups import contents, restoring
from lowtide.admin.rebuild import request_rebuild
from tests import backups
from tests.faults.inputs import MORE_PARTITIONS, PARTITIONS

_BACKUP = "study.backup"


def rebuild(rig):
    return partial(request_rebuild, rig.store, PARTITIONS)


def back_up(rig):
    """Workers apply more input after a partition's offsets are read, and before its people are."""

    def operation(meanwhile=lambda: None):
        pauses = set()

        def pause(key):
            if (partition := key.partition("}")[0]) not in pauses:
                pauses.add(partition)
                rig.feed()
                if len(pauses) == 1:
                    meanwhile()
                rig.catch_up()

        store = _watched_store(rig, pause)
        with store.redis:
            backups.back_up(store, rig.folder / _BACKUP)
        assert len(pauses) == PARTITIONS

    return operation


def restore(rig):
    """The workers stop wherever they are in the stage's input, of which the backup has none."""
    rig.feed()
    rig.catch_up()
    rig.feed_the_rest()
    rig.stop_workers()

    def restore_into(store):
        backup = contents.Backup(str(rig.folder / _BACKUP), backups.KEY)
        restoring.restore(store, backup, log=restoring.Log.read(rig.connections), replace=True)

    return partial(_while_stopped, rig, restore_into)


def repartition(rig):
    """Senders use the new partitions before the rebuild has moved anyone to them."""
    rig.catch_up()
    rig.stop_workers()
    rig.add_partitions(MORE_PARTITIONS)
    rig.feed_the_rest()
    return partial(_while_stopped, rig, lambda store: request_rebuild(store, MORE_PARTITIONS))


def _while_stopped(rig, command, meanwhile=lambda: None):
    """Run a command on a store, and start a worker. `meanwhile` may raise to interrupt it."""
    store = _watched_store(rig, lambda _: meanwhile())
    with store.redis:
        command(store)
    rig.store.reread_registration()
    rig.start_worker()


def _watched_store(rig, reach):
    """Return a store that calls `reach` before each command on a person's records, with the key."""
    store = rig.connections.open_store()
    execute = store.redis.execute_command

    def watch(*words, **options):
        if keys := [word for word in words if isinstance(word, str) and "}:records:" in word]:
            reach(keys[0])
        return execute(*words, **options)

    store.redis.execute_command = watch
    return store


OPERATIONS = {"rebuild": rebuild, "backup": back_up, "restore": restore, "repartition": repartition}
