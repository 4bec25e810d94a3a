"""Text from files, made safe to print."""

import re
import sys

# Controls move the cursor or set the title; the others reorder the text around them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def one_line(text: str) -> str:
    return _UNSAFE.sub("\ufffd", " ".join(text.split()))


def note(message: str) -> None:
    print(f"sumrank: {one_line(message)}", file=sys.stderr)
