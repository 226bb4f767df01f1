# What is cross-validated: files of models/.
recipes: [cyclegan]
# Empty for leave-one-out, as in the paper; or such as "--folds 5".
options: ""
