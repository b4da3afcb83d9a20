"""The service of the data benchmark: churn.py FILES

It has FILES files in /srv/disk/db, 1 GiB in all, and keeps writing to a hundredth of them.
With "make" after FILES, it makes the files and ends.
"""

import os
import random
import socket
import sys
import time

files = int(sys.argv[1])
size = -(-(1 << 30) // files)
paths = [f"/srv/disk/db/{n // 1000}/{n}" for n in range(files)]

if sys.argv[2:] == ["make"]:
    block = os.urandom(min(size, 1 << 20))
    for path in paths:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            for _ in range(size // len(block)):
                file.write(block)
    sys.exit()

changing = [os.open(path, os.O_WRONLY) for path in paths[::100]]
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1", os.environ["NOTIFY_SOCKET"])
while True:
    for file in changing:
        os.pwrite(file, os.urandom(4096), random.randrange(size - 4096))
        os.fdatasync(file)
        time.sleep(0.005)
