#include "textflag.h"

#define LOAD_EXP_TABLE \
	VBROADCASTSS ·expTable+0(SB), Y4;   \
	VBROADCASTSS ·expTable+4(SB), Y5;   \
	VBROADCASTSS ·expTable+8(SB), Y6;   \
	VBROADCASTSS ·expTable+12(SB), Y7;  \
	VBROADCASTSS ·expTable+16(SB), Y8;  \
	VBROADCASTSS ·expTable+44(SB), Y9

#define TERM(offset) VBROADCASTSS ·expTable+offset(SB), Y3; VFMADD213PS Y3, Y0, Y2

// EXP sets Y2 to exp(Y0), and overwrites Y0 to Y3. The order of the clamps' operands keeps a NaN.
#define EXP \
	VMAXPS       Y0, Y4, Y0;           \
	VMINPS       Y0, Y5, Y0;           \
	VMULPS       Y6, Y0, Y1;           \
	VCVTPS2DQ    Y1, Y1;               \
	VCVTDQ2PS    Y1, Y2;               \
	VFNMADD231PS Y7, Y2, Y0;           \
	VFNMADD231PS Y8, Y2, Y0;           \
	VBROADCASTSS ·expTable+20(SB), Y2; \
	TERM(24); TERM(28); TERM(32); TERM(36); TERM(40); \
	VFMADD213PS  Y9, Y0, Y2;           \
	VFMADD213PS  Y9, Y0, Y2;           \
	VPSLLD       $23, Y1, Y1;          \
	VPADDD       Y9, Y1, Y1;           \
	VMULPS       Y1, Y2, Y2

// REDUCE folds the lanes of Y10 into X10.
#define REDUCE(OP) \
	VEXTRACTF128 $1, Y10, X0;  \
	OP           X0, X10, X10; \
	VMOVHLPS     X10, X10, X0; \
	OP           X0, X10, X10; \
	VMOVSHDUP    X10, X0;      \
	OP           X0, X10, X10

TEXT ·maxAVX2(SB), NOSPLIT, $0-28
	MOVQ    x_base+0(FP), SI
	MOVQ    x_len+8(FP), CX
	VMOVUPS (SI), Y10

loop:
	VMOVUPS (SI), Y0
	VMOVUPS 32(SI), Y1
	VMAXPS  64(SI), Y0, Y0
	VMAXPS  96(SI), Y1, Y1
	VMAXPS  Y1, Y0, Y0
	VMAXPS  Y0, Y10, Y10
	ADDQ    $128, SI
	SUBQ    $32, CX
	JNE     loop
	REDUCE(VMAXPS)
	VMOVSS  X10, ret+24(FP)
	VZEROUPPER
	RET

TEXT ·expAVX2(SB), NOSPLIT, $0-36
	MOVQ         x_base+0(FP), SI
	MOVQ         x_len+8(FP), CX
	VBROADCASTSS shift+24(FP), Y11
	VXORPS       Y10, Y10, Y10
	LOAD_EXP_TABLE

loop:
	VMOVUPS (SI), Y0
	VSUBPS  Y11, Y0, Y0
	EXP
	VMOVUPS Y2, (SI)
	VADDPS  Y2, Y10, Y10
	ADDQ    $32, SI
	SUBQ    $8, CX
	JNE     loop
	REDUCE(VADDPS)
	VMOVSS  X10, ret+32(FP)
	VZEROUPPER
	RET

TEXT ·swiGLUAVX2(SB), NOSPLIT, $0-48
	MOVQ   gate_base+0(FP), SI
	MOVQ   gate_len+8(FP), CX
	MOVQ   up_base+24(FP), DX
	VXORPS Y10, Y10, Y10
	LOAD_EXP_TABLE

loop:
	VMOVUPS (SI), Y11
	VSUBPS  Y11, Y10, Y0
	EXP
	VADDPS  Y9, Y2, Y2
	VDIVPS  Y2, Y11, Y2
	VMULPS  (DX), Y2, Y2
	VMOVUPS Y2, (SI)
	ADDQ    $32, SI
	ADDQ    $32, DX
	SUBQ    $8, CX
	JNE     loop
	VZEROUPPER
	RET
