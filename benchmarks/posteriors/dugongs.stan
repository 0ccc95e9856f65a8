data { int N; vector[N] x; vector[N] Y; }
parameters { real alpha; real beta; real<lower=0.5, upper=1> lambda; real<lower=0> tau; }
model {
  alpha ~ normal(0, 1000); beta ~ normal(0, 1000); tau ~ gamma(0.0001, 0.0001);
  Y ~ normal(alpha - beta * exp(log(lambda) * x), inv_sqrt(tau));
}
