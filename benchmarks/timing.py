"""Times contenders in turns, so that a machine whose speed drifts is the same for all of them."""

import statistics
import time

BURST, BUDGET = 0.03, 1.5  # seconds for one contender's turn, and for a whole race
FEWEST_ROUNDS, MOST_ROUNDS = 3, 15
SLOW = 1.0  # a peer that takes this many seconds is timed only once


class Contender:
    def __init__(self, call):
        self.call, self.times = call, []
        self.once()
        self.first = self.times[0]
        if self.first < SLOW:  # the first call may have loaded code
            self.times.clear()
            self.once()
            self.first = self.times[0]

    def once(self):
        began = time.perf_counter()
        self.call()
        self.times.append(time.perf_counter() - began)

    def burst(self):
        """A turn has several calls if they are short, since its first finds the caches cold."""
        for _ in range(round(BURST / self.first)):
            self.once()

    @property
    def median(self):
        return statistics.median(self.times)


def time_in_turns(benchmark, ours, peers):
    """The median seconds of `ours`, and of each of the named `peers`."""
    own = Contender(ours)
    others = {name: Contender(call) for name, call in peers.items()}
    quick = [peer for peer in others.values() if peer.first < SLOW]

    def others_turns():
        for peer in quick:
            peer.burst()
            peer.once()
        own.burst()

    one_round = sum(contender.first + BURST for contender in (own, *quick))
    rounds = min(max(round(BUDGET / one_round), FEWEST_ROUNDS), MOST_ROUNDS)
    benchmark.pedantic(own.once, setup=others_turns, rounds=rounds)
    return own.median, {name: peer.median for name, peer in others.items()}
