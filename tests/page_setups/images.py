from pathlib import Path

from tools.scenes import write

write(Path())
