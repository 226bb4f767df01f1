# The paper's UNET: an encoder-decoder with batch norm, max-pooling and dropout.
network: unet
objective: supervised
dropout: 0.5
profiles:
  # Fine-tunes the shipped weights.
  demo: {pretrained: true, optimiser: muon, learning_rate: 2e-4, iterations: 300}
