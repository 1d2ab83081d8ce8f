#include "textflag.h"

// V16 to V27 hold the entries of expTable, each in every lane.
#define LOAD_EXP_TABLE \
	MOVD    $·expTable(SB), R3; \
	VLD4R.P 16(R3), [V16.S4, V17.S4, V18.S4, V19.S4]; \
	VLD4R.P 16(R3), [V20.S4, V21.S4, V22.S4, V23.S4]; \
	VLD4R   (R3), [V24.S4, V25.S4, V26.S4, V27.S4]

#define TERM(coefficient, from, to) VMOV coefficient.B16, to.B16; VFMLA from.S4, V0.S4, to.S4

// EXP sets V2 to exp(V0), and overwrites V0 to V3.
#define EXP \
	VFMAX   V16.S4, V0.S4, V0.S4; \
	VFMIN   V17.S4, V0.S4, V0.S4; \
	VFMUL   V18.S4, V0.S4, V1.S4; \
	VFRINTN V1.S4, V1.S4;         \
	VFMLS   V19.S4, V1.S4, V0.S4; \
	VFMLS   V20.S4, V1.S4, V0.S4; \
	TERM(V22, V21, V2); TERM(V23, V2, V3); TERM(V24, V3, V2); TERM(V25, V2, V3); \
	TERM(V26, V3, V2); TERM(V27, V2, V3); TERM(V27, V3, V2); \
	VFCVTZS V1.S4, V1.S4;         \
	VSHL    $23, V1.S4, V1.S4;    \
	VADD    V27.S4, V1.S4, V1.S4; \
	VFMUL   V1.S4, V2.S4, V2.S4

TEXT ·maxNEON(SB), NOSPLIT, $0-28
	MOVD x_base+0(FP), R0
	MOVD x_len+8(FP), R1
	VLD1 (R0), [V4.S4]

loop:
	VLD1.P 64(R0), [V0.S4, V1.S4, V2.S4, V3.S4]
	VFMAX  V1.S4, V0.S4, V0.S4
	VFMAX  V3.S4, V2.S4, V2.S4
	VFMAX  V2.S4, V0.S4, V0.S4
	VFMAX  V0.S4, V4.S4, V4.S4
	SUBS   $16, R1
	BNE    loop
	VFMAXV V4.S4, V0
	FMOVS  F0, ret+24(FP)
	RET

TEXT ·expNEON(SB), NOSPLIT, $0-36
	MOVD  x_base+0(FP), R0
	MOVD  x_len+8(FP), R1
	FMOVS shift+24(FP), F5
	VDUP  V5.S[0], V5.S4
	VEOR  V4.B16, V4.B16, V4.B16
	LOAD_EXP_TABLE

loop:
	VLD1   (R0), [V0.S4]
	VFSUB  V5.S4, V0.S4, V0.S4
	EXP
	VST1.P [V2.S4], 16(R0)
	VFADD  V2.S4, V4.S4, V4.S4
	SUBS   $4, R1
	BNE    loop
	VFADDP V4.S4, V4.S4, V4.S4
	VFADDP V4.S4, V4.S4, V4.S4
	FMOVS  F4, ret+32(FP)
	RET

TEXT ·swiGLUNEON(SB), NOSPLIT, $0-48
	MOVD gate_base+0(FP), R0
	MOVD gate_len+8(FP), R1
	MOVD up_base+24(FP), R2
	LOAD_EXP_TABLE

loop:
	VLD1   (R0), [V4.S4]
	VLD1.P 16(R2), [V5.S4]
	VFNEG  V4.S4, V0.S4
	EXP
	VFADD  V27.S4, V2.S4, V2.S4
	VFDIV  V2.S4, V4.S4, V2.S4
	VFMUL  V5.S4, V2.S4, V2.S4
	VST1.P [V2.S4], 16(R0)
	SUBS   $4, R1
	BNE    loop
	RET
