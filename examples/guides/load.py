# Builds a large list, for the README's example of a Python line.
def load(count):
    return [{"id": n, "name": f"user {n}"} for n in range(count)]

rows = load(200_000)
