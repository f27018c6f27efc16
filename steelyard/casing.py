"""Go's strings.ToLower and ToUpper. Unlike Python's, they map each character to exactly one."""


def lower(text: str) -> str:
    return text.lower() if text.isascii() else "".join(c.lower()[0] for c in text)


def upper(text: str) -> str:
    if text.isascii():
        return text.upper()
    return "".join(next(u for u in (c.upper(), c.title(), c) if len(u) == 1) for c in text)
