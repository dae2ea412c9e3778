"""Ends a pool's workers with SIGTERM, or a child that runs another script. The argument says which."""
import multiprocessing
import subprocess
import sys

if __name__ == "__main__":
    if sys.argv[1] == "script":
        with subprocess.Popen([sys.executable, "-uc", "print(); input()"], stdin=-1, stdout=-1) as child:
            child.stdout.readline()
            child.terminate()
            child.wait()
    else:
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            pool.apply_async(__import__("time").sleep, [100])
            pool.apply(abs, [1])
