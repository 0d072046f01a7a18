/* Forward DFTs of 2 to 16 points, in place. GPUs and the CPU share this text.
 * Given: tn_scalar, a float type; tn_real, that type or a vector of it; tn_fma(tn_real, tn_real or tn_scalar, tn_real);
 * TN_DEVICE and TN_UNROLL. Every index is a constant once the loops are unrolled. */

typedef struct __attribute__((aligned(2 * sizeof(tn_scalar)))) {
  tn_real re, im;
} tn_complex;

TN_DEVICE tn_complex tn_pair(tn_real re, tn_real im) {
  tn_complex z = {re, im};
  return z;
}

TN_DEVICE tn_complex tn_plus(tn_complex a, tn_complex b) { return tn_pair(a.re + b.re, a.im + b.im); }
TN_DEVICE tn_complex tn_minus(tn_complex a, tn_complex b) { return tn_pair(a.re - b.re, a.im - b.im); }
TN_DEVICE tn_complex tn_conjugate(tn_complex z) { return tn_pair(z.re, -z.im); }
TN_DEVICE tn_complex tn_over_i(tn_complex z) { return tn_pair(z.im, -z.re); }
TN_DEVICE tn_complex tn_scaled(tn_complex z, tn_scalar factor) { return tn_pair(z.re * factor, z.im * factor); }

TN_DEVICE tn_complex tn_add_scaled(tn_complex sum, tn_complex z, tn_scalar factor) {
  return tn_pair(tn_fma(z.re, factor, sum.re), tn_fma(z.im, factor, sum.im));
}

TN_DEVICE tn_complex tn_times(tn_complex z, tn_scalar re, tn_scalar im) {
  return tn_pair(tn_fma(z.re, re, z.im * -im), tn_fma(z.im, re, z.re * im));
}

/* A real signal of even length n is transformed as n/2 complex numbers. With w = e^(-2πik/n), these two go between
 * the bins k and n/2 - k of that transform and those of the signal's own. */

TN_DEVICE void tn_unpack_bins(tn_complex *low, tn_complex *high, tn_scalar w_re, tn_scalar w_im) {
  tn_complex even = tn_plus(*low, tn_conjugate(*high));
  tn_complex odd = tn_times(tn_over_i(tn_minus(*low, tn_conjugate(*high))), w_re, w_im);
  *low = tn_scaled(tn_plus(even, odd), (tn_scalar)0.5);
  *high = tn_scaled(tn_conjugate(tn_minus(even, odd)), (tn_scalar)0.5);
}

/* Gives twice the lower bin. */
TN_DEVICE tn_complex tn_pack_bins(tn_complex low, tn_complex high, tn_scalar w_re, tn_scalar w_im) {
  tn_complex odd = tn_times(tn_minus(low, tn_conjugate(high)), w_re, -w_im);
  return tn_minus(tn_plus(low, tn_conjugate(high)), tn_over_i(odd));
}

TN_DEVICE void tn_dft_2(tn_complex *v) {
  tn_complex first = v[0];
  v[0] = tn_plus(first, v[1]);
  v[1] = tn_minus(first, v[1]);
}

TN_DEVICE void tn_dft_4(tn_complex *v) {
  tn_complex even_sum = tn_plus(v[0], v[2]), even_difference = tn_minus(v[0], v[2]);
  tn_complex odd_sum = tn_plus(v[1], v[3]), odd_difference = tn_over_i(tn_minus(v[1], v[3]));
  v[0] = tn_plus(even_sum, odd_sum);
  v[1] = tn_plus(even_difference, odd_difference);
  v[2] = tn_minus(even_sum, odd_sum);
  v[3] = tn_minus(even_difference, odd_difference);
}

/* The cosine and sine of 2πk/n, for each k from 1 to n/2. */
#define TN_ROOT(cosine, sine) (tn_scalar)(cosine), (tn_scalar)(sine)
#define TN_ROOTS_3 TN_ROOT(-0.5, 0.86602540378443865)
#define TN_ROOTS_5 TN_ROOT(0.30901699437494742, 0.95105651629515357), TN_ROOT(-0.80901699437494742, 0.58778525229247313)
#define TN_ROOTS_7                                                                                       \
  TN_ROOT(0.62348980185873353, 0.78183148246802981), TN_ROOT(-0.22252093395631440, 0.97492791218182361), \
      TN_ROOT(-0.90096886790241913, 0.43388373911755812)
#define TN_ROOTS_8 \
  TN_ROOT(0.70710678118654752, 0.70710678118654752), 0, 1, TN_ROOT(-0.70710678118654752, 0.70710678118654752), -1, 0
#define TN_ROOTS_9                                                                                                  \
  TN_ROOT(0.76604444311897804, 0.64278760968653933), TN_ROOT(0.17364817766693035, 0.98480775301220806), TN_ROOTS_3, \
      TN_ROOT(-0.93969262078590838, 0.34202014332566873)
#define TN_ROOTS_11                                                                                           \
  TN_ROOT(0.84125353283118117, 0.54064081745559758), TN_ROOT(0.41541501300188643, 0.90963199535451837),       \
      TN_ROOT(-0.14231483827328514, 0.98982144188093273), TN_ROOT(-0.65486073394528506, 0.75574957435425828), \
      TN_ROOT(-0.95949297361449739, 0.28173255684142970)
#define TN_ROOTS_13                                                                                          \
  TN_ROOT(0.88545602565320990, 0.46472317204376855), TN_ROOT(0.56806474673115580, 0.82298386589365639),      \
      TN_ROOT(0.12053668025532305, 0.99270887409805399), TN_ROOT(-0.35460488704253563, 0.93501624268541482), \
      TN_ROOT(-0.74851074817110110, 0.66312265824079520), TN_ROOT(-0.97094181742605203, 0.23931566428755777)
#define TN_ROOTS_16                                                                                                \
  TN_ROOT(0.92387953251128676, 0.38268343236508977), TN_ROOT(0.70710678118654752, 0.70710678118654752),            \
      TN_ROOT(0.38268343236508977, 0.92387953251128676), 0, 1, TN_ROOT(-0.38268343236508977, 0.92387953251128676), \
      TN_ROOT(-0.70710678118654752, 0.70710678118654752), TN_ROOT(-0.92387953251128676, 0.38268343236508977), -1, 0

/* For 0 < k < n. */
#define TN_COSINE(roots, k, n) (roots)[2 * (2 * (k) > (n) ? (n) - (k) : (k)) - 2]
#define TN_SINE(roots, k, n) (2 * (k) > (n) ? -(roots)[2 * ((n) - (k)) - 1] : (roots)[2 * (k)-1])

/* An odd prime: points j and n - j share their cosines and sines, and so do bins k and n - k. */
#define TN_DEFINE_PRIME_DFT(n)                                                        \
  TN_DEVICE void tn_dft_##n(tn_complex *v) {                                          \
    const tn_scalar roots[] = {TN_ROOTS_##n};                                         \
    tn_complex first = v[0], sums[(n) / 2], differences[(n) / 2];                     \
    TN_UNROLL for (int j = 1; j <= (n) / 2; j++) {                                    \
      sums[j - 1] = tn_plus(v[j], v[(n)-j]);                                          \
      differences[j - 1] = tn_over_i(tn_minus(v[j], v[(n)-j]));                       \
      v[0] = tn_plus(v[0], sums[j - 1]);                                              \
    }                                                                                 \
    TN_UNROLL for (int k = 1; k <= (n) / 2; k++) {                                    \
      tn_complex even = tn_add_scaled(first, sums[0], TN_COSINE(roots, k, n));        \
      tn_complex odd = tn_scaled(differences[0], TN_SINE(roots, k, n));               \
      TN_UNROLL for (int j = 2; j <= (n) / 2; j++) {                                  \
        even = tn_add_scaled(even, sums[j - 1], TN_COSINE(roots, j * k % (n), n));    \
        odd = tn_add_scaled(odd, differences[j - 1], TN_SINE(roots, j * k % (n), n)); \
      }                                                                               \
      v[k] = tn_plus(even, odd);                                                      \
      v[(n)-k] = tn_minus(even, odd);                                                 \
    }                                                                                 \
  }

/* n = a b, as b transforms of a points, twiddles, and a transforms of b points (Cooley and Tukey). */
#define TN_DEFINE_POWER_DFT(n, a, b)                                                                      \
  TN_DEVICE void tn_dft_##n(tn_complex *v) {                                                              \
    const tn_scalar roots[] = {TN_ROOTS_##n};                                                             \
    tn_complex column[a], rows[a][b];                                                                     \
    TN_UNROLL for (int j = 0; j < (b); j++) {                                                             \
      TN_UNROLL for (int i = 0; i < (a); i++) column[i] = v[(b)*i + j];                                   \
      tn_dft_##a(column);                                                                                 \
      TN_UNROLL for (int i = 0; i < (a); i++) {                                                           \
        int k = i * j;                                                                                    \
        rows[i][j] = k == 0         ? column[i]                                                           \
                     : 4 * k == (n) ? tn_over_i(column[i])                                                \
                                    : tn_times(column[i], TN_COSINE(roots, k, n), -TN_SINE(roots, k, n)); \
      }                                                                                                   \
    }                                                                                                     \
    TN_UNROLL for (int i = 0; i < (a); i++) tn_dft_##b(rows[i]);                                          \
    TN_UNROLL for (int k = 0; k < (n); k++) v[k] = rows[k % (a)][k / (a)];                                \
  }

/* The same for coprime a and b, which need no twiddles (Good and Thomas). */
#define TN_DEFINE_COPRIME_DFT(n, a, b)                                              \
  TN_DEVICE void tn_dft_##n(tn_complex *v) {                                        \
    tn_complex column[a], rows[a][b];                                               \
    TN_UNROLL for (int j = 0; j < (b); j++) {                                       \
      TN_UNROLL for (int i = 0; i < (a); i++) column[i] = v[((b)*i + (a)*j) % (n)]; \
      tn_dft_##a(column);                                                           \
      TN_UNROLL for (int i = 0; i < (a); i++) rows[i][j] = column[i];               \
    }                                                                               \
    TN_UNROLL for (int i = 0; i < (a); i++) tn_dft_##b(rows[i]);                    \
    TN_UNROLL for (int k = 0; k < (n); k++) v[k] = rows[k % (a)][k % (b)];          \
  }

TN_DEFINE_PRIME_DFT(3)
TN_DEFINE_PRIME_DFT(5)
TN_DEFINE_PRIME_DFT(7)
TN_DEFINE_PRIME_DFT(11)
TN_DEFINE_PRIME_DFT(13)
TN_DEFINE_POWER_DFT(8, 2, 4)
TN_DEFINE_POWER_DFT(9, 3, 3)
TN_DEFINE_POWER_DFT(16, 4, 4)
TN_DEFINE_COPRIME_DFT(6, 2, 3)
TN_DEFINE_COPRIME_DFT(10, 2, 5)
TN_DEFINE_COPRIME_DFT(12, 4, 3)
TN_DEFINE_COPRIME_DFT(14, 2, 7)
TN_DEFINE_COPRIME_DFT(15, 3, 5)
