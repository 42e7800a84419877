// Two diagonal Gaussians. The points come in groups, which share the Gaussians and each have their own weight.
// With one group of whole encodings this is a per-frame mixture. With a group of scalars for each latent dimension it
// is equation 3 of Li et al. (2020).
functions {
  // A diagonal Gaussian's log density is linear in (z, z^2).
  vector compute_slopes(vector mu, vector sigma) {
    vector[rows(mu)] precision = inv_square(sigma);
    return append_row(mu .* precision, -0.5 * precision);
  }
  real compute_intercept(vector mu, vector sigma) {
    return -0.5 * dot_self(mu ./ sigma) - sum(log(sigma));
  }
}
data {
  int<lower=1> G, N, D;
  array[G] matrix[N, D] z;                 // standardised
  real<lower=0> min_sigma;                 // otherwise a component could collapse onto repeated frames
  array[2] vector[D] pivot_mu, pivot_sigma;  // the reference that fixes the component labels
}
transformed data {
  array[G] matrix[N, 2 * D] powers;
  row_vector[2 * D] totals = rep_row_vector(0, 2 * D);
  for (g in 1:G) {
    powers[g] = append_col(z[g], square(z[g]));
    totals += rep_row_vector(1, N) * powers[g];
  }
}
parameters {
  array[2] vector[D] mu;
  array[2] vector<lower=min_sigma>[D] sigma;
  vector<lower=0, upper=1>[G] theta;       // of the second component
}
model {
  vector[2 * D] first_slopes = compute_slopes(mu[1], sigma[1]);
  vector[2 * D] slope_difference = compute_slopes(mu[2], sigma[2]) - first_slopes;
  real first_intercept = compute_intercept(mu[1], sigma[1]);
  real intercept_difference = compute_intercept(mu[2], sigma[2]) - first_intercept;
  for (k in 1:2) {
    mu[k] ~ normal(0, 2);
    sigma[k] ~ lognormal(0, 1);
  }
  theta ~ beta(2, 2);
  // log(a + b) = log(a) + log1p_exp(log(b / a)). Summed over points, the first term needs only the totals, and the
  // second is minus a logistic regression's likelihood, whose gradient Stan has in closed form.
  target += totals * first_slopes + G * N * first_intercept + N * sum(log1m(theta));
  for (g in 1:G) {
    target += -bernoulli_logit_glm_lpmf(0 | powers[g], intercept_difference + logit(theta[g]), slope_difference);
  }
}
generated quantities {
  // The likelihood is invariant to label switching, so each draw takes the labelling that is closer to the pivot.
  array[2] vector[D] means = mu;
  array[2] vector[D] scales = sigma;
  vector[G] weights = theta;
  if (dot_product(mu[2] - mu[1], pivot_mu[2] - pivot_mu[1])
      + dot_product(sigma[2] - sigma[1], pivot_sigma[2] - pivot_sigma[1]) < 0) {
    means = reverse(mu);
    scales = reverse(sigma);
    weights = 1 - theta;
  }
}
