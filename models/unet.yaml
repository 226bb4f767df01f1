# The paper's UNET: an encoder-decoder with batch norm, max-pooling and dropout.
network: unet
objective: supervised
dropout: 0.5
profiles:
  demo: {pretrained: true}
