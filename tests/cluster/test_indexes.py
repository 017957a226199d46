import random
from copy import deepcopy

from nodescaler.cluster import indexes


def test_a_family_of_forks_behaves_as_separate_copies(monkeypatch):
    monkeypatch.setattr(indexes, "_MOST_CHANGES", 3)
    dice, family = random.Random(1), [(indexes.Multimap(), {key: {} for key in range(8)})]
    for step in range(4000):
        forked, plain = dice.choice(family)
        key, member = dice.randrange(8), dice.randrange(2)
        if dice.random() < 0.05:
            family = [*family[-3:], (forked.fork(), deepcopy(plain))]
        elif dice.random() < 0.4:
            forked.add(key, member, step)
            plain[key][member] = step
        else:
            forked.discard(key, member)
            plain[key].pop(member, None)
        for forked, plain in family:
            filled = [key for key in plain if plain[key]]
            assert {key: forked[key] for key in plain} == plain
            assert (sorted(forked), len(forked)) == (filled, len(filled))
