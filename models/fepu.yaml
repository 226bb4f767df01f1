# Bi et al. (2014): labels the brain, heart, kidneys and bladder among the regions above PERCIST's threshold.
task: fepu
atlases: 5               # training patients whose trunks are kept, to find the liver by
words: 1500              # in each codebook of HOG descriptors
folds: 4                 # by patient; they choose among the next two, and both levels of weights
costs: [5, 30]
gammas: [1.5, 4]
least_probability: 0.65  # a less certain region stays `other`, and is flagged
