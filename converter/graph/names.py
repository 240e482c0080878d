"""Makes names unique."""


def unique_name(wanted: str, taken: dict[str, int], separator: str) -> str:
    """`wanted`, numbered if it is taken. `taken` gains the result, and remembers the last number of each name."""
    name = wanted
    while name in taken:
        taken[wanted] += 1
        name = f"{wanted}{separator}{taken[wanted]}"
    taken[name] = 0
    return name
