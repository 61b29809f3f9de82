"""The places where a job can run, behind one interface, so that one test body serves them all.

Only what a user has is used: the command line, the Kubernetes API, S3 and signals.
"""

from sites.base import BIN, REPO, Job, Json, Site, example, manifest, wait_for

__all__ = ["BIN", "REPO", "Job", "Json", "Site", "example", "manifest", "wait_for"]
