from pathlib import Path

from lowtide.local.children import Supervisor


class Flaky:
    """A service, and its process, that lives only while the test lets it."""

    log_path = Path("flaky.log")

    def __init__(self):
        self.process, self.alive, self.now, self.starts, self.error = self, False, 0, [], None

    def start(self):
        self.starts.append(self.now)
        if self.error:
            raise self.error

    def rotate_log(self):
        raise OSError("No space left on device")


def watch(service, supervisor, seconds):
    for service.now in seconds:
        supervisor.poll()


def test_the_delay_doubles_up_to_a_minute_and_is_forgotten_after_a_steady_run():
    service, said = Flaky(), []
    supervisor = Supervisor({"Redis": service}, said.append, lambda: service.now)
    watch(service, supervisor, range(191))
    # Each end is noticed a second after the start, and then come 1, 2, 4 ... 32, 60 and 60 s.
    assert service.starts == [1, 4, 9, 18, 35, 68, 129, 190]
    service.alive = True
    watch(service, supervisor, range(191, 300))
    service.alive = False
    watch(service, supervisor, [300, 301])
    assert service.starts[8:] == [301]
    assert said[-2:] == [
        "Redis has ended, and starts again in 1 s. Its log is flaky.log.",
        "Redis has been started again.",
    ]


def test_a_start_that_fails_is_reported_and_tried_again():
    service, said = Flaky(), []
    service.error = OSError("The port is in use.")
    watch(service, Supervisor({"Redis": service}, said.append, lambda: service.now), range(5))
    assert service.starts == [1, 4]
    assert "Redis could not be started. The port is in use." in said
