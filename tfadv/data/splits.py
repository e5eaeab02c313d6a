"""Stratified splits that keep groups together and do not depend on `--seed`."""

from collections import Counter
from collections.abc import Callable

from tfadv.data.examples import Example, name_key, shuffle_key
from tfadv.errors import UserError

Quota = Callable[[int], int]


def share(fraction: float, most: int) -> Quota:
    """A class's quota: at least one image, and never its last."""
    return lambda size: min(max(round(size * fraction), 1), most, size - 1)


def cut(examples: list[Example], quota: Quota) -> tuple[list[Example], list[Example]]:
    """Takes about `quota(class size)` images of each class. Returns them, and the rest."""
    left = Counter(example.label for example in examples)
    wanted = {label: quota(size) for label, size in left.items()}
    groups: dict[str, list[Example]] = {}
    for example in examples:
        groups.setdefault(example.group or f"\0{example.path}", []).append(example)

    def order(members: list[Example]) -> bytes:
        return shuffle_key(members[0].group) if members[0].group else name_key(members[0])

    taken: set[Example] = set()
    too_large = []
    for members in sorted(groups.values(), key=order):
        if len(members) == 1 and wanted[members[0].label] <= 0:
            continue
        counts = Counter(example.label for example in members)
        if any(left[label] <= count for label, count in counts.items()):
            continue
        if sum(abs(wanted[k]) - abs(wanted[k] - count) for k, count in counts.items()) <= 0:
            too_large.append((members, counts))
            continue
        taken.update(members)
        left -= counts
        wanted.update({label: wanted[label] - count for label, count in counts.items()})
    # A class whose groups all overshoot its quota still gets its smallest one.
    present = {example.label for example in taken}
    for members, counts in sorted(too_large, key=lambda group: len(group[0])):
        if any(wanted[k] > 0 for k in counts.keys() - present) and all(
            left[label] > count for label, count in counts.items()
        ):
            taken.update(members)
            left -= counts
            present |= counts.keys()
    return [e for e in examples if e in taken], [e for e in examples if e not in taken]


def cut_by_counts(examples: list[Example], text: str) -> tuple[list[Example], ...]:
    """A protocol such as 200/400/100: labelled, unlabelled and test images of each class."""
    parts = text.replace(",", "/").split("/")
    if len(parts) != 3 or not all(part.strip().isdecimal() for part in parts):
        raise UserError(f"--split_counts must look like 200/400/100, not '{text}'.")
    labelled, unlabelled, test = map(int, parts)
    if not labelled:
        raise UserError("--split_counts must leave at least one labelled image a class.")
    label, size = Counter(example.label for example in examples).most_common()[-1]
    if size < labelled + unlabelled + test:
        raise UserError(
            f"--split_counts={text} needs {labelled + unlabelled + test} images a class, "
            f"and '{label}' has {size}."
        )
    test_set, rest = cut(examples, lambda _: test)
    hidden, rest = cut(rest, lambda _: unlabelled)
    _, kept = cut(rest, lambda size: size - labelled)
    return kept, [example._replace(label=None) for example in hidden], test_set
