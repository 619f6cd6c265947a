from collections import Counter

import hropedb


class CountingService:
    """Passes every call on to a real store, and counts the calls and what they return."""

    def __init__(self, service):
        self.service, self.counts = service, Counter()

    def __getattr__(self, name):
        def call(*args):
            result = getattr(self.service, name)(*args)
            self.counts["calls"] += 1
            self.counts[name] += 1
            if name == "read":
                self.counts["bytes"] += len(result[1])
            elif name in ("docs", "heads"):
                self.counts["listed"] += len(result.items)
            return result

        return call


def counted(db):
    service = CountingService(db._service)
    return hropedb.Database(service), service.counts
