"""Keeps a job busy, and strikes while it is."""

from signal import SIGINT, SIGKILL

from e2e.stream.jobs import checkins, folder, holders, lines, wait_for_events
from sites.local import LocalSite


class Load:
    """Feeds a job a file at a time, slowly enough that a test can strike in the middle of each."""

    def __init__(self, site, events, files):
        self.site, self.events, self.size = site, checkins(events, events // 50), events // files
        self.source = folder(follow=True, maxRate=self.size // 3)
        self.fed = 0

    def put(self):
        before, self.fed = self.fed, self.fed + self.size
        self.site.files.write(f"in/{before:07}.jsonl", lines(self.events[before : self.fed]))

    def feed(self, job):
        """Returns once a checkpoint holds some of the next file."""
        self.put()
        wait_for_events(job, self.fed - self.size + self.size // 10)


def wait_for_new_epoch(job, epoch):
    def has_committed():
        return job.status().get("checkpoint", {}).get("epoch", 0) > epoch

    job.until(has_committed, "a later epoch committed")


def kill(job, position=0):
    """Kills a worker that holds shards, and gives its epoch. The first holder leads."""
    status = job.until(lambda: (now := job.status()).get("leases") and now, "an epoch was live")
    job.signal(status["leases"][position]["holder"], SIGKILL)
    return status["epoch"]


def end(site, job):
    """Ends a job as its user would, with a last checkpoint."""
    if not isinstance(site, LocalSite):
        job.delete()
    elif not job.outcome():
        job.signal_coordinator(SIGINT)
        job.until(job.outcome, "the run ended")


def edit(site, job, edited):
    """Applies the edit to a running job; or, with no cluster, runs the edited file."""
    if isinstance(site, LocalSite):
        end(site, job)
    return site.start(edited)


def carry_on(site, job, edited):
    """Edits a job, and returns once new workers run it."""
    before = set(job.workers()) | set(holders(job))
    job = edit(site, job, edited)

    def has_taken_effect():
        return (now := holders(job)) and before.isdisjoint(now) and job.condition("Ready")

    job.until(has_taken_effect, "the edit took effect")
    return job
