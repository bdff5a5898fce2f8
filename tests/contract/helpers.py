from concurrent.futures import ThreadPoolExecutor

import gpurt


def read(buffer, stream=None):
    data = bytearray(buffer.nbytes)
    gpurt.copy(data, buffer, stream)
    return bytes(data)


def filled(gpu, data, device=None):
    buffer = gpu.malloc(len(data), device)
    gpu.copy(buffer, data)
    return buffer


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result(60)
