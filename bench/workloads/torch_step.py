"""Two steps of training a small transformer with PyTorch, on the CPU."""

from importlib import import_module

torch = import_module("torch")
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(384, 6, 1536, batch_first=True, dropout=0.0)
encoder = torch.nn.TransformerEncoder(layer, 4)
model = torch.nn.Sequential(torch.nn.Embedding(16000, 384), encoder, torch.nn.Linear(384, 16000))
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(16000, (8, 128))
for _ in range(2):
    optimizer.zero_grad()
    scores = model(tokens).flatten(0, 1)
    loss = torch.nn.functional.cross_entropy(scores, tokens.flatten())
    loss.backward()
    optimizer.step()
print(round(loss.item(), 1))
