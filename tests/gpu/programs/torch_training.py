"""Trains a small transformer, fed by forked DataLoader workers through pinned memory."""

import rounds

torch = rounds.need_torch()
VOCABULARY, WIDTH = 2048, 512

tokens = torch.randint(VOCABULARY, (160, 65))
loader = torch.utils.data.DataLoader(
    tokens,
    batch_size=16,
    shuffle=True,
    num_workers=2,
    persistent_workers=True,
    pin_memory=rounds.DEVICE == "cuda",
    multiprocessing_context="fork",
)
model = torch.nn.Sequential(
    torch.nn.Embedding(VOCABULARY, WIDTH),
    *(torch.nn.TransformerEncoderLayer(WIDTH, nhead=8, batch_first=True) for _ in range(2)),
    torch.nn.Linear(WIDTH, VOCABULARY),
).to(rounds.DEVICE)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)


def epoch():
    for batch in loader:
        batch = batch.to(rounds.DEVICE, non_blocking=True)
        logits = model(batch[:, :-1])
        loss = torch.nn.functional.cross_entropy(logits.reshape(-1, VOCABULARY), batch[:, 1:].reshape(-1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    # Gives segments back, so that each round maps and unmaps.
    torch.cuda.empty_cache()
    return [parameter.detach().cpu().numpy() for parameter in model.parameters()]


rounds.run(epoch)
