#include "go_asm.h"
#include "textflag.h"

// Each row of a tile keeps its sums in two registers. A ROWSn macro applies M to the first n rows,
// giving it the address of the row's next x (plus the offset o) and the row's registers.
//
// SI, R8, R9, R10  x at rows 0, 3, 6 and 9     BX  bytes between rows of x
// DX               the panel's next row        R11 bytes between rows of the panel
// DI               out                         R12 bytes between rows of out
// CX               steps left                  R13 rows

#define LOAD_TILE \
	MOVQ tile_x(AX), SI;          \
	MOVQ tile_w(AX), DX;          \
	MOVQ tile_out(AX), DI;        \
	MOVQ tile_steps(AX), CX;      \
	MOVQ tile_xStride(AX), BX;    \
	MOVQ tile_wStride(AX), R11;   \
	MOVQ tile_outStride(AX), R12; \
	SHLQ $2, BX;                  \
	SHLQ $2, R11;                 \
	SHLQ $2, R12;                 \
	LEAQ (BX)(BX*2), R13;         \
	LEAQ (SI)(R13*1), R8;         \
	LEAQ (R8)(R13*1), R9;         \
	LEAQ (R9)(R13*1), R10;        \
	MOVQ tile_rows(AX), R13

// Weights come from main memory, once; asking well ahead hides the wait.
#define PREFETCH PREFETCHT0 2048(DX); PREFETCHT0 2112(DX)

#define NEXT1(n) ADDQ $n, SI
#define NEXT2(n) NEXT1(n); ADDQ $n, R8
#define NEXT4(n) NEXT2(n); ADDQ $n, R9; ADDQ $n, R10
#define REPEAT(loop) ADDQ R11, DX; DECQ CX; JNE loop; JMP finish

#define ZERO(x, a, b) VXORPS a, a, a; VXORPS b, b, b
#define NEXT_OUT ADDQ R12, DI; DECQ R13; JEQ done

#define ZROWS1(M, o) M(o(SI), Z0, Z1)
#define ZROWS3(M, o) ZROWS1(M, o); M(o(SI)(BX*1), Z2, Z3); M(o(SI)(BX*2), Z4, Z5)
#define ZROWS6(M, o) ZROWS3(M, o); M(o(R8), Z6, Z7); M(o(R8)(BX*1), Z8, Z9); M(o(R8)(BX*2), Z10, Z11)
#define ZROWS12(M, o) ZROWS6(M, o); \
	M(o(R9), Z12, Z13); M(o(R9)(BX*1), Z14, Z15); M(o(R9)(BX*2), Z16, Z17); \
	M(o(R10), Z18, Z19); M(o(R10)(BX*1), Z20, Z21); M(o(R10)(BX*2), Z22, Z23)

#define ZZERO(x, a, b) VPXORD a, a, a; VPXORD b, b, b
#define ZFMA(x, a, b) VBROADCASTSS x, Z26; VFMADD231PS Z24, Z26, a; VFMADD231PS Z25, Z26, b
#define ZSTORE(x, a, b) VMOVUPS a, (DI); VMOVUPS b, 64(DI); NEXT_OUT
#define ZADD(x, a, b) VADDPS (DI), a, a; VADDPS 64(DI), b, b; ZSTORE(x, a, b)

#define ZLOOPS(height, ROWS, NEXT, plain, paired, other) \
	CMPQ    R13, $height;          \
	JNE     other;                 \
	CMPB    tile_paired(AX), $0;   \
	JNE     paired;                \
plain:                             \
	PREFETCH;                      \
	VMOVUPS (DX), Z24;             \
	VMOVUPS 64(DX), Z25;           \
	ROWS(ZFMA, 0);                 \
	NEXT(4);                       \
	REPEAT(plain);                 \
paired:                            \
	PREFETCH;                      \
	VPSLLD  $16, (DX), Z24;        \
	VPSLLD  $16, 64(DX), Z25;      \
	ROWS(ZFMA, 0);                 \
	VPANDD  (DX), Z27, Z24;        \
	VPANDD  64(DX), Z27, Z25;      \
	ROWS(ZFMA, 4);                 \
	NEXT(8);                       \
	REPEAT(paired);                \
other:

TEXT ·tileAVX512(SB), NOSPLIT, $0-8
	MOVQ t+0(FP), AX
	LOAD_TILE
	VPTERNLOGD $0xff, Z27, Z27, Z27
	VPSLLD     $16, Z27, Z27
	ZROWS12(ZZERO, 0)
	ZLOOPS(12, ZROWS12, NEXT4, plain12, paired12, under12)
	ZLOOPS(6, ZROWS6, NEXT2, plain6, paired6, under6)
	ZLOOPS(3, ZROWS3, NEXT1, plain3, paired3, under3)
	ZLOOPS(1, ZROWS1, NEXT1, plain1, paired1, finish)
	CMPB tile_add(AX), $0
	JNE  add
	ZROWS12(ZSTORE, 0)

add:
	ZROWS12(ZADD, 0)

done:
	VZEROUPPER
	RET

#define YROWS3(M, o) M(o(SI), Y0, Y1); M(o(SI)(BX*1), Y2, Y3); M(o(SI)(BX*2), Y4, Y5)
#define YROWS6(M, o) YROWS3(M, o); M(o(R8), Y6, Y7); M(o(R8)(BX*1), Y8, Y9); M(o(R8)(BX*2), Y10, Y11)

#define YFMA(x, a, b) VBROADCASTSS x, Y14; VFMADD231PS Y12, Y14, a; VFMADD231PS Y13, Y14, b
#define YSTORE(x, a, b) VMOVUPS a, (DI); VMOVUPS b, 32(DI); NEXT_OUT
#define YADD(x, a, b) VADDPS (DI), a, a; VADDPS 32(DI), b, b; YSTORE(x, a, b)

// These load 16 weights, from byte offset o of the panel's row.
#define YPLAIN(o) VMOVUPS o(DX), Y12; VMOVUPS (o+32)(DX), Y13
#define YLOW(o) YPLAIN(o); VPSLLD $16, Y12, Y12; VPSLLD $16, Y13, Y13
#define YHIGH(o) VPAND o(DX), Y15, Y12; VPAND (o+32)(DX), Y15, Y13

// A step multiplies by one row of weights. A single row of x has room for the panel's whole width.
#define YSTEP6(WEIGHTS, o) WEIGHTS(0); YROWS6(YFMA, o)
#define YSTEP3(WEIGHTS, o) WEIGHTS(0); YROWS3(YFMA, o)
#define YSTEP1(WEIGHTS, o) WEIGHTS(0); YFMA(o(SI), Y0, Y1); WEIGHTS(64); YFMA(o(SI), Y2, Y3)

#define YLOOPS(STEP, NEXT, plain, paired) \
	CMPB tile_paired(AX), $0; \
	JNE  paired;              \
plain:                        \
	PREFETCH;                 \
	STEP(YPLAIN, 0);          \
	NEXT(4);                  \
	REPEAT(plain);            \
paired:                       \
	PREFETCH;                 \
	STEP(YLOW, 0);            \
	STEP(YHIGH, 4);           \
	NEXT(8);                  \
	REPEAT(paired)

TEXT ·tileAVX2(SB), NOSPLIT, $0-8
	MOVQ t+0(FP), AX
	LOAD_TILE
	VPCMPEQD Y15, Y15, Y15
	VPSLLD   $16, Y15, Y15
	YROWS6(ZERO, 0)
	CMPQ     R13, $3
	JEQ      three
	JLT      one
	YLOOPS(YSTEP6, NEXT2, plain6, paired6)

three:
	YLOOPS(YSTEP3, NEXT1, plain3, paired3)

one:
	// The row's two halves are stored as if they were two rows.
	MOVQ $2, R13
	MOVQ $64, R12
	YLOOPS(YSTEP1, NEXT1, plain1, paired1)

finish:
	CMPB tile_add(AX), $0
	JNE  add
	YROWS6(YSTORE, 0)

add:
	YROWS6(YADD, 0)

done:
	VZEROUPPER
	RET
