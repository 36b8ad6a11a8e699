"""mj's own version. An older Python reads this file before pip can tell it that it is too old."""

VERSION = "0.2.0"
