/* One name for either float type, as kernel/butterflies.h and the factorisations need. Given: TN_IS_F64. */

#if TN_IS_F64
typedef tn_f64 tn_scalar;
#define tn_fma tn_fma_f64
#define tn_abs tn_abs_f64
#define tn_sqrt tn_sqrt_f64
#else
typedef tn_f32 tn_scalar;
#define tn_fma tn_fma_f32
#define tn_abs tn_abs_f32
#define tn_sqrt tn_sqrt_f32
#endif
typedef tn_scalar tn_real;
