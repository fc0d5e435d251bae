"""An object in a process of its own, so that a call that takes too long can be cut off."""

import multiprocessing
import signal


class CutOff(Exception):
    """The call used more CPU time than it was given."""


class Failed(Exception):
    """The call raised an error, or its process died."""


def _serve(target, pipe):
    while True:
        name, arguments, limit = pipe.recv()
        # The timer's signal ends the process, whatever compiled code it is in.
        signal.setitimer(signal.ITIMER_PROF, limit)
        try:
            reply = True, getattr(target, name)(*arguments)
        except Exception as error:
            reply = False, f"{type(error).__name__}: {error}"
        signal.setitimer(signal.ITIMER_PROF, 0)
        pipe.send(reply)


class Child:
    """Calls the methods of a copy of `target`. A round trip adds some tens of microseconds.

    With "forkserver" the copy is pickled into a clean process. With "fork" it is inherited,
    which is safe only if this process has never run an OpenMP region.
    """

    def __init__(self, target, start_method="forkserver"):
        context = multiprocessing.get_context(start_method)
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(target, far_end), daemon=True)
        self._process.start()
        far_end.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def call(self, name, *arguments, limit=0):
        """The method's result. `limit` is in CPU seconds over all threads; 0 is no limit."""
        self._pipe.send((name, arguments, limit))
        try:
            succeeded, result = self._pipe.recv()
        except EOFError:
            self._process.join()
            if self._process.exitcode == -signal.SIGPROF:
                raise CutOff(f"cut off after {limit:.2g} s of CPU time") from None
            raise Failed(f"its process ended with code {self._process.exitcode}") from None
        if not succeeded:
            raise Failed(result)
        return result
