"""CycleGAN, UNET and GAN for attenuation correction, after Dong et al. (2020), and users' own networks.

- `unet`: a 3D encoder-decoder of three levels, with batch norm, max-pooling and 50% dropout at the bottom.
  Loss: paired.
- `gan`: that U-Net without dropout, and a fully convolutional discriminator. Loss: paired and adversarial.
- `cyclegan`: two generators (two stages of conv and max-pool, six residual blocks, two deconvs) and two
  discriminators. Loss: paired, adversarial and cycle, in both directions.

The paired and cycle terms are MSE + a weight × gradient difference. The adversarial term is a sigmoid
cross-entropy.

A scan is cropped to the patient's outline with a margin, resampled to the training scans' median voxel size,
corrected in blended slabs, and resampled back. Outside the crop the result is 0. A scan finer than the
training scans therefore comes back smoother.

Training on a GPU is in mixed precision; inference is always in float32.

Departures from the paper
-------------------------
- The paper: equation 2 compares the cycled NAC with AC. Here: it is compared with NAC, and a paired term is
  added. A cycle returns to its input, and the text makes AC the target.
- The paper: the generator ends in tanh. Here: intensities are asinh(SUV / knee), and the tanh bounds a
  correction added to the input. A bounded output would flatten the hottest lesion. The knee is the training
  scans' typical tissue value, for NAC and AC each.
- The paper: all terms weigh 1. Here: the adversarial term weighs 0.002. The paper gives no intensity scale.
  On ours, at the demo's budget, a weight of 1 triples the GAN's NMSE on simulated validation patients.
- The paper: patches overlap by 60×60×24. Here: slabs overlap by up to half; `overlap` restores the patches.
  The paper's overlap visits each voxel up to 144 times.
- The paper: every iteration has every term. Here: in pretraining and in the `demo` profile, most iterations
  have only the paired term, and the generator of the NAC learns at one in four of those. That learns far more
  in the same CPU time.
- The paper: Adam, patches of 72×72×32, a gradient term of weight 10. Here: in pretraining and in the `demo`
  recipes: Muon for the kernels, patches of 88×64×8, and a weight of 1. That gave a lower NMSE on simulated
  validation patients in the same CPU time.
- The paper: patches slide over the scan. Here: half are drawn where the uptake is. Organs and lesions are a
  small part of a body.

The paper does not give the channels, the skip connections or Adam's momenta. Here skips are added rather than
concatenated, the momenta are 0.8 and 0.99, and gradients are clipped at norm 1. Batch norm's statistics are
fixed after 30% of the run, or from the start in fine-tuning, so that a network is trained as it will be used.

Short training reads the liver low and the lung high. Deep tissue is dimmed ten times or more, by a factor
that depends on the whole cross-section, and lung and liver can look alike in a NAC. A network that has not
yet learned to look that far gives both the same middling factor.

Slabs
-----
The paper's networks correct a scan in slabs: whole cross-sections of the body, as thick as a training patch,
blended where they overlap, by half or 12 slices at most. A slab is cut down if it would hold over 1.5 million
voxels. It is no thicker, because a network that has always seen a patch's top and bottom goes far wrong
without them.

Each training ends with a check on validation scans, and a model whose error is over 2% higher in slabs than
in patches is kept in patches. So is a user's own network, and any recipe that sets `overlap`.

The shipped weights
-------------------
Each network had 8,000 iterations on the same 1,199 simulated patients, from `--first 2701` on: 12 to 18
minutes of one core, after 17 to simulate the scans. Those are the defaults of `petgate pretrain` in the
`demo` profile, which repeat the recipe but not bit for bit. `cyclegan` has width 16, and `unet` and `gan`
width 8.

The paper's results
-------------------
On patients, after 86,000 iterations: a hold-out ME and NMSE under 3.5% but in the lung; lesion SNR 4.188
against 4.143 (p = 0.393), and CNR 1.548 against 1.528 (p = 0.350).
"""
