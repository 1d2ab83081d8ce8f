#include "go_asm.h"
#include "textflag.h"

// V0-V7, V8-V15, V16-V23  the sums of rows 0, 1 and 2     V24-V26  each row's x, in every lane
// V27                     a mask for the high halves      V28-V31  weights
//
// R1-R3  x at each row    R4  the panel's next row    R5  bytes between rows of the panel
// R6     out              R7  bytes between its rows  R8  steps left    R9  rows

#define X1 VLD1R.P 4(R1), [V24.S4]
#define X3 X1; VLD1R.P 4(R2), [V25.S4]; VLD1R.P 4(R3), [V26.S4]

#define FMA1(w, a, b, c) VFMLA w.S4, V24.S4, a.S4
#define FMA3(w, a, b, c) FMA1(w, a, b, c); VFMLA w.S4, V25.S4, b.S4; VFMLA w.S4, V26.S4, c.S4

// These turn a register of loaded words into float32 weights.
#define PLAIN(w)
#define LOW(w) VSHL $16, w.S4, w.S4
#define HIGH(w) VAND V27.B16, w.B16, w.B16

#define WEIGHTS(WIDEN) \
	VLD1.P 64(R10), [V28.S4, V29.S4, V30.S4, V31.S4]; \
	WIDEN(V28); WIDEN(V29); WIDEN(V30); WIDEN(V31)

// A step multiplies by one row of weights.
#define STEP(X, FMA, WIDEN) \
	X;             \
	MOVD R4, R10;  \
	WEIGHTS(WIDEN); \
	FMA(V28, V0, V8, V16); FMA(V29, V1, V9, V17); FMA(V30, V2, V10, V18); FMA(V31, V3, V11, V19); \
	WEIGHTS(WIDEN); \
	FMA(V28, V4, V12, V20); FMA(V29, V5, V13, V21); FMA(V30, V6, V14, V22); FMA(V31, V7, V15, V23)

#define REPEAT(loop) PRFM 2048(R4), PLDL1KEEP; ADD R5, R4; SUBS $1, R8; BNE loop; B finish

#define LOOPS(X, FMA, plain, paired) \
	CBNZ R11, paired;    \
plain:                   \
	STEP(X, FMA, PLAIN); \
	REPEAT(plain);       \
paired:                  \
	STEP(X, FMA, LOW);   \
	STEP(X, FMA, HIGH);  \
	REPEAT(paired)

#define CLEAR(a) VEOR a.B16, a.B16, a.B16
#define ZERO(a, b, c, d) CLEAR(a); CLEAR(b); CLEAR(c); CLEAR(d)
#define STORE(a, b, c, d) VST1.P [a.S4, b.S4, c.S4, d.S4], 64(R10)
#define ADD_TO(a, b, c, d) \
	VLD1  (R10), [V28.S4, V29.S4, V30.S4, V31.S4]; \
	VFADD V28.S4, a.S4, a.S4; \
	VFADD V29.S4, b.S4, b.S4; \
	VFADD V30.S4, c.S4, c.S4; \
	VFADD V31.S4, d.S4, d.S4; \
	STORE(a, b, c, d)

#define ROWS(M, BETWEEN) \
	M(V0, V1, V2, V3); M(V4, V5, V6, V7); BETWEEN; \
	M(V8, V9, V10, V11); M(V12, V13, V14, V15); BETWEEN; \
	M(V16, V17, V18, V19); M(V20, V21, V22, V23); BETWEEN

#define NOTHING
#define NEXT_OUT ADD R7, R6; MOVD R6, R10; SUBS $1, R9; BEQ done

TEXT ·tileNEON(SB), NOSPLIT, $0-8
	MOVD  t+0(FP), R0
	MOVD  tile_x(R0), R1
	MOVD  tile_xStride(R0), R10
	ADD   R10<<2, R1, R2
	ADD   R10<<2, R2, R3
	MOVD  tile_w(R0), R4
	MOVD  tile_wStride(R0), R5
	LSL   $2, R5
	MOVD  tile_out(R0), R6
	MOVD  tile_outStride(R0), R7
	LSL   $2, R7
	MOVD  tile_steps(R0), R8
	MOVD  tile_rows(R0), R9
	MOVBU tile_paired(R0), R11
	MOVD  $0xffff0000, R10
	VDUP  R10, V27.S4
	ROWS(ZERO, NOTHING)
	CMP   $1, R9
	BEQ   one
	LOOPS(X3, FMA3, plain3, paired3)

one:
	LOOPS(X1, FMA1, plain1, paired1)

finish:
	MOVD  R6, R10
	MOVBU tile_add(R0), R11
	CBNZ  R11, add
	ROWS(STORE, NEXT_OUT)

add:
	ROWS(ADD_TO, NEXT_OUT)

done:
	RET
