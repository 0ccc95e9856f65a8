data { int N; int Npts; array[Npts] int rat; vector[Npts] x; vector[Npts] y; real xbar; }
parameters {
  vector[2] mu; vector<lower=0>[2] tau; cholesky_factor_corr[2] L; real<lower=0> sigma; array[N] vector[2] b;
}
model {
  mu ~ normal(0, 500); tau ~ normal(0, 25); L ~ lkj_corr_cholesky(2); sigma ~ normal(0, 25);
  b ~ multi_normal_cholesky(mu, diag_pre_multiply(tau, L));
  y ~ normal(to_vector(b[rat, 1]) + to_vector(b[rat, 2]) .* (x - xbar), sigma);
}
