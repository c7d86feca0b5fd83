"""What the text kernels report about a cell or a record. These are compiled into them: never renumber one."""

# What a cell holds. Each is a bit, so that one OR gives all that a column holds.
EMPTY = 1 << 0
MISSING = 1 << 1  # NA, null and the like
BOOL = 1 << 2
YES_NO = 1 << 3  # yes or no: a boolean only where a schema says so
INT = 1 << 4
LONG = 1 << 5  # an int64 that a float64 would round
CODE = 1 << 6  # digits after a leading zero, such as 007 or a postcode
HUGE = 1 << 7  # a number that does not fit 64 bits
FLOAT = 1 << 8
HARD = 1 << 9  # a float that the kernel cannot round correctly, so Python must parse it
TEXT = 1 << 10
LIST = 1 << 11  # a flat JSON list of numbers
LIST_FLOAT = 1 << 12  # ... of which one is a FLOAT
LIST_LONG = 1 << 13  # ... of which one is LONG
NESTED = 1 << 14  # any other JSON

# How a CSV cell is written. ESCAPED is quoted or not, with doubled quotes or escapes inside.
PLAIN = 0
QUOTED = 1
ESCAPED = 2

# What ends a line. ANY_END is any of the other three.
ANY_END, LF_END, CR_END, CRLF_END = range(4)

# Why a JSON record was not split.
INVALID = 1
TOO_DEEP = 2
NEW_KEY = 3

# Why a walk through JSON objects has stopped.
USED_UP, MEMBER, CLOSED, NO_OBJECT = range(4)

MAX_DEPTH = 200
NO_BYTE = -1
