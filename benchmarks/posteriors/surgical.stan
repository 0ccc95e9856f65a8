data { int N; array[N] int r; array[N] int n; }
parameters { real mu; real<lower=0> variance; vector[N] z; }
transformed parameters { vector[N] b = mu + sqrt(variance) * z; }
model { mu ~ normal(0, 1000); variance ~ inv_gamma(0.001, 0.001); z ~ std_normal(); r ~ binomial_logit(n, b); }
