"""Two processes take turns to change one tensor, which they share through torch.multiprocessing."""

import rounds

torch = rounds.need_torch()


def settle():
    if rounds.DEVICE == "cuda":
        torch.cuda.synchronize()


def borrower(pipe):
    tensor = pipe.recv()
    while pipe.recv():
        tensor.mul_(3).remainder_(1_000_003)
        settle()
        pipe.send(True)


def main():
    context = torch.multiprocessing.get_context("spawn")
    pipe, their_end = context.Pipe()
    child = context.Process(target=borrower, args=(their_end,), daemon=True)
    child.start()
    their_end.close()
    tensor = torch.arange(16 << 20, dtype=torch.int32, device=rounds.DEVICE)
    pipe.send(tensor)

    def work():
        expected = (tensor.add_(1).cpu() * 3).remainder(1_000_003)
        pipe.send(True)
        pipe.recv()
        found = tensor.cpu()
        assert torch.equal(found, expected), "the tensor is no longer shared"
        return [found.numpy()]

    rounds.run(work)
    pipe.send(False)
    child.join()
    assert child.exitcode == 0


if __name__ == "__main__":
    main()
