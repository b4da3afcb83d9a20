"""Prints all that an undo or a rollback of packages must put back, one "WHAT<tab>STATE" on each line.

It shares no code and no list with holdfast. Accounts, Python's compiled modules and holdfast's own files are left out.
"""
import glob
import hashlib
import json
import os
import re
import stat
import subprocess

TREES = ["/etc", "/usr", "/opt", "/var/lib/ucf", "/var/cache/debconf", "/var/lib/dpkg/alternatives",
         "/var/lib/dpkg/statoverride", "/var/lib/dpkg/diversions", "/var/lib/dpkg/triggers/File",
         *glob.glob("/var/lib/systemd/deb-systemd-*")]
LEFT_OUT = re.compile(r"/etc/(passwd|group|shadow|gshadow|subuid|subgid)-?$|/etc/\.pwd\.lock$|/(etc|usr/lib)/holdfast$"
                      r"|.*/__pycache__$|.*/\.holdfast-[0-9a-f]*-[a-z]*~$")
SUMS = "/run/hoststate.json"


def run(*args):
    return subprocess.run(args, capture_output=True, text=True, check=False).stdout


def known_sums():
    """Takes dpkg's word for the files of the base root, as long as they are not touched."""
    if os.path.exists(SUMS):
        with open(SUMS) as file:
            return json.load(file)
    sums = {}
    began = os.stat("/etc/hostname").st_ctime_ns
    for name in glob.glob("/var/lib/dpkg/info/*.md5sums"):
        with open(name, errors="surrogateescape") as file:
            for line in file:
                path = "/usr/" + line[34:-1].removeprefix("usr/")
                if os.path.exists(path) and os.lstat(path).st_ctime_ns < began:
                    sums[path] = [os.lstat(path).st_ctime_ns, line[:32]]
    with open(SUMS, "w") as file:
        json.dump(sums, file)
    return sums


def show(path, sums):
    if LEFT_OUT.match(path) or not os.path.lexists(path):
        return
    st = os.lstat(path)
    content = ""
    if stat.S_ISLNK(st.st_mode):
        content = os.readlink(path)
    elif path == "/var/lib/dpkg/triggers/File":
        # dpkg lists the packages' interests in the order in which it last unpacked them.
        with open(path, "rb") as file:
            content = hashlib.md5(b"".join(sorted(file))).hexdigest()
    elif sums.get(path, [0])[0] == st.st_ctime_ns:
        content = sums[path][1]
    elif stat.S_ISREG(st.st_mode):
        with open(path, "rb") as file:
            content = hashlib.file_digest(file, "md5").hexdigest()
    print(f"{path!a}\t{stat.filemode(st.st_mode)} {st.st_uid}:{st.st_gid} {content}")
    if stat.S_ISDIR(st.st_mode):
        for name in os.listdir(path):
            show(os.path.join(path, name), sums)


def main():
    sums = known_sums()
    for tree in TREES:
        show(tree, sums)
    with open("/var/cache/debconf/config.dat", errors="replace") as file:
        for record in file.read().split("\n\n")[:-1]:
            name, *rest = record.splitlines()
            print(f"debconf {name.removeprefix('Name: ')}\t{rest!a}")
    automatic = run("apt-mark", "showauto").split()
    for record in run("dpkg-query", "-W", "-f", "${Package} ${Version} ${Status} ${Conffiles}\x01").split("\x01")[:-1]:
        name, *rest = record.split()
        if "not-installed" not in rest:
            print(f"package {name}\t{' '.join(rest)} {name in automatic}")
    for line in run("systemctl", "list-units", "--plain", "--no-legend", "--type=service,socket,timer,path").splitlines():
        unit, _, active, *_ = line.split()
        if not re.match(r"(aptrepo|holdfast|ldconfig|systemd-|user|session)", unit):
            print(f"unit {unit}\t{active}")
    for program in {os.path.realpath(link) for link in glob.glob("/proc/[0-9]*/exe") if os.path.exists(link)}:
        if program.endswith(" (deleted)"):
            print(f"program {program}\truns")


main()
