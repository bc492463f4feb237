"""A pool that starts no process, for the many small jobs of the tests."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import cloudpickle


class InThisProcess(ThreadPoolExecutor):
    """Tasks and results are pickled, as they are for a worker."""

    def submit(self, fn, /, *args):
        task = cloudpickle.dumps((fn, args))

        def run():
            function, arguments = pickle.loads(task)
            return pickle.loads(pickle.dumps(function(*arguments)))

        return super().submit(run)
